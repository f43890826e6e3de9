slicerMacroBuildScriptedModule(
  NAME MorphonSDMRegistration
  SCRIPTS
    MorphonSDMRegistration.py
    MorphonSDMRegistrationLib/__init__.py
    MorphonSDMRegistrationLib/atlas_panels.py
    MorphonSDMRegistrationLib/bone_panel.py
    MorphonSDMRegistrationLib/parameters.py
    MorphonSDMRegistrationLib/register_panel.py
    MorphonSDMRegistrationLib/review_panel.py
  RESOURCES
    Resources/Icons/MorphonSDMRegistration.png
    Resources/UI/MorphonSDMRegistration.ui
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT MorphonSDMRegistration.py)
endif()
